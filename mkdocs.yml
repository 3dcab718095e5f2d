site_name: tensorwire
theme: readthedocs
nav:
  - Start:
      - Home: index.md
      - tutorial.md
  - Tasks: [call-a-server.md, triton.md, tensorflow-serving.md, torchserve.md, fastapi.md, migration.md, production.md]
  - Writing a model: [server.md, declarations.md, pytorch.md, streaming.md, pipelines.md]
  - Serving files: [deployment.md, triton-python.md, ensembles.md, triton-extensions.md]
  - Calling it: [http.md, applications.md, client.md, protocols.md]
  - Under load: [batching.md, workers.md, tuning.md, overload.md, observability.md]
  - Tensors: [codec.md, model-files.md]
  - protobuf and gRPC: [messages.md, schemas.md, grpc.md, servicers.md]
  - Look-up: [commands.md, api.md, limits.md, performance.md, architecture.md]
validation:
  omitted_files: warn
  anchors: warn
  links:
    # Pages also link to files of the repository; tests/test_docs.py checks those.
    not_found: info
hooks: [scripts/mkdocs_hooks.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            # Much of the API is native, so the built package is inspected, and not its source.
            force_inspection: true
            inherited_members: true
            show_root_heading: true
            show_source: false
            show_bases: false
            filters: ["!^_"]
