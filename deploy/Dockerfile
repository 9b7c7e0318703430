# From the root of the repository: docker build -f deploy/Dockerfile -t hemdag-dist .
FROM python:3.14.8-slim-trixie AS build
WORKDIR /source
COPY pyproject.toml README.md LICENSE deploy/constraints.txt ./
COPY hemdag_dist hemdag_dist
# PyPI's torch brings gigabytes of CUDA. For a small image, give PyTorch's CPU index.
ARG TORCH_INDEX=
RUN python -m venv /opt/hemdag \
    && /opt/hemdag/bin/pip install --no-cache-dir -c constraints.txt \
        ${TORCH_INDEX:+--extra-index-url "$TORCH_INDEX"} ".[cluster,s3,hdf5,r,http,embedding]"
# Kernels for any processor with AVX2, so that no pod compiles its own.
ENV NUMBA_CPU_NAME=x86-64-v3 NUMBA_CPU_FEATURES=
RUN /opt/hemdag/bin/hemdag compile --shared

FROM python:3.14.8-slim-trixie
COPY --from=build /opt/hemdag /opt/hemdag
RUN apt-get update -qq \
    && apt-get install -y -qq --no-install-recommends diamond-aligner \
    && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 10001 --no-create-home hemdag
# Only /tmp need be writable.
ENV PATH=/opt/hemdag/bin:$PATH HEMDAG_CACHE_DIR=/tmp/hemdag MPLCONFIGDIR=/tmp/matplotlib \
    HF_HOME=/tmp/huggingface NUMBA_CPU_NAME=x86-64-v3 NUMBA_CPU_FEATURES=
USER 10001
WORKDIR /data
CMD ["hemdag", "--help"]
