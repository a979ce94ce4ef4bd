# What programs for E2B expect of `base`. The seed has Python, git and curl already.
FROM seed
USER root
ARG PACKAGES="build-essential nodejs npm python3-dev"
RUN apt-get update -o Acquire::Languages=none && \
    DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        -o Dpkg::Options::=--force-unsafe-io $PACKAGES && \
    rm -rf /var/lib/apt/lists/* /var/cache/apt/*
USER user
# So that `npm install --global` needs no sudo.
RUN echo 'prefix=${HOME}/.local' >~/.npmrc
