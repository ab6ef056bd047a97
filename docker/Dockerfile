# The whole toolchain, with PyTorch for the CPU. Build it from the repository's root:
#   docker build -f docker/Dockerfile -t edgekit .
ARG BASE=docker.io/library/python:3.12-slim-bookworm

FROM ${BASE} AS build
# Left to itself, pip would take a CUDA build of several gigabytes.
ARG TORCH="torch torchvision --index-url https://download.pytorch.org/whl/cpu"
ARG EXTRAS="[zoo]"
RUN python3 -m venv /opt/edgekit && /opt/edgekit/bin/pip install --no-cache-dir ${TORCH}
COPY pyproject.toml README.md /source/
COPY edgekit /source/edgekit
RUN /opt/edgekit/bin/pip install --no-cache-dir "/source${EXTRAS}"

FROM ${BASE}
RUN apt-get update && apt-get install -y --no-install-recommends adb openssh-client \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 edgekit && install -d -o edgekit /data
COPY --from=build /opt/edgekit /opt/edgekit
ENV PATH=/opt/edgekit/bin:$PATH
USER edgekit
WORKDIR /data
ENTRYPOINT ["edgekit"]
CMD ["--help"]
