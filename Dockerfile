# PyPI's torch brings its own CUDA libraries, so the host needs only a driver and the NVIDIA Container Toolkit.
FROM python:3.12-slim-bookworm

# `compile: true` needs the compiler, and --hostfile needs ssh and pdsh.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ openssh-client pdsh \
    && rm -rf /var/lib/apt/lists/*

ENV PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore

# torch gets its own layer, because it makes up most of the image. docs/installing.md has the versions for older GPUs.
ARG TORCH="torch==2.14.1 torchaudio==2.11.1"
RUN pip install $TORCH

ARG EXTRAS=demo,segment,serve,tensorboard
COPY . /opt/dstts
RUN pip install "/opt/dstts[$EXTRAS]"

# Downloads go under HOME, which is the mounted folder. torch needs USER, because a `--user` id has no account name.
ENV HOME=/work USER=dstts NVIDIA_DRIVER_CAPABILITIES=compute,utility
WORKDIR /work
ENTRYPOINT ["dstts"]
CMD ["--help"]
