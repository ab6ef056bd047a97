# bench, compare, devices and inspect, without PyTorch. Build it from the repository's root:
#   docker build -f docker/bench.Dockerfile --platform linux/arm64 -t edgekit-bench .
ARG BASE=docker.io/library/python:3.12-slim-bookworm

FROM ${BASE} AS build
COPY docker/bench-requirements.txt /source/
RUN python3 -m venv /opt/edgekit \
    && /opt/edgekit/bin/pip install --no-cache-dir -r /source/bench-requirements.txt
COPY pyproject.toml README.md /source/
COPY edgekit /source/edgekit
# Python never loads ONNX Runtime's C library, and nothing here uses a GPU.
RUN /opt/edgekit/bin/pip install --no-cache-dir --no-deps /source \
    && /opt/edgekit/bin/pip uninstall --yes pip setuptools \
    && find /opt/edgekit \( -name tests -o -name 'libonnxruntime.so*' -o -name 'libLiteRt*Gpu*' \) \
        -prune -exec rm -r {} +

FROM ${BASE}
RUN apt-get update && apt-get install -y --no-install-recommends adb openssh-client \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 edgekit && install -d -o edgekit /data
COPY --from=build /opt/edgekit /opt/edgekit
ENV PATH=/opt/edgekit/bin:$PATH
USER edgekit
WORKDIR /data
ENTRYPOINT ["edgekit"]
CMD ["bench"]
