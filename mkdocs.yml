site_name: tensorwire
theme: readthedocs
nav:
  - Codec: [codec.md, model-files.md]
  - Server: [server.md, streaming.md, batching.md, overload.md, servicers.md, grpc.md, triton.md, deployment.md]
  - Client: client.md
  - Messages: [migration.md, schemas.md]
  - Reference: [api.md, limits.md, performance.md, architecture.md]
validation:
  omitted_files: warn
  anchors: warn
  links:
    # Pages also link to files of the repository; tests/test_docs.py checks those.
    not_found: info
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
