# From the repository's root:
#   docker build -f deploy/Dockerfile -t tensorwire .
#   docker run -p 8500:8500 -v /path/to/repository:/models:ro tensorwire

FROM rust:1-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends python3-venv && python3 -m venv /build
COPY . /src
RUN /build/bin/pip wheel --no-deps --wheel-dir /wheels /src

FROM python:3.13-slim-bookworm
# "tensorflow" for SavedModels.
ARG EXTRAS=onnxruntime
RUN --mount=from=build,source=/wheels,target=/wheels pip install --no-cache-dir "$(echo /wheels/*.whl)[$EXTRAS]"
ENV ORT_DISABLE_TELEMETRY=1
USER 65532
EXPOSE 8500
ENTRYPOINT ["tensorwire", "serve", "--host=0.0.0.0"]
CMD ["/models"]
