# The `embank` command and the Python client. From the repository's root:
#
#   docker build -f deploy/Dockerfile -t embank:0.1.0 .
#   docker build -f deploy/Dockerfile -t embank:0.1.0-cuda --build-arg DEVICE=cuda .

ARG DEVICE=cpu
# Debian 12.
ARG BUILD_IMAGE=debian:12-slim
# It has the toolkit in /usr/local/cuda-13.0.
ARG CUDA_IMAGE=nvidia/cuda:13.0.0-devel-ubuntu24.04
# It has pip, the build image's version of Python, and a glibc at least as new.
ARG RUNTIME_IMAGE=python:3.11-slim-bookworm

FROM ${BUILD_IMAGE} AS tools-cpu
COPY scripts/common.sh scripts/install-packages.sh /src/scripts/
RUN /src/scripts/install-packages.sh
ENV CMAKE_ARGS=-DEMBANK_CUDA=OFF

# Only the compiler comes from here. The CUDA runtime is linked in, and the host lends the driver.
FROM ${CUDA_IMAGE} AS toolkit

FROM tools-cpu AS tools-cuda
COPY --from=toolkit /usr/local/cuda-13.0 /usr/local/cuda
ENV PATH=/usr/local/cuda/bin:$PATH CMAKE_ARGS=-DEMBANK_CUDA=ON

FROM tools-${DEVICE} AS wheel
COPY . /src
RUN /src/scripts/wheel.sh /wheel

FROM ${RUNTIME_IMAGE}
# The link replaces pip's launcher, which as process 1 would miss a SIGTERM while Python starts.
RUN --mount=from=wheel,source=/wheel,target=/wheel \
    pip install --no-cache-dir /wheel/*.whl && \
    ln -sf "$(python3 -c 'from embank._command import BINARY; print(BINARY)')" /usr/local/bin/embank && \
    useradd --uid 65532 --no-create-home embank && \
    install -d -o 65532 -g 65532 /var/lib/embank && \
    embank --version
COPY --chmod=755 deploy/train.py /opt/embank/train.py
# GKE mounts the driver there, and does not tell the loader.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility LD_LIBRARY_PATH=/usr/local/nvidia/lib64
USER 65532:65532
EXPOSE 7070 7071
ENTRYPOINT ["embank"]
CMD ["--help"]
