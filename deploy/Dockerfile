# Installs the package that scripts/package made. BASE must be the Debian release that it was made on.
#
#   docker build -f deploy/Dockerfile --build-arg BASE=debian:12-slim -t space:0.2.0 .
ARG BASE=debian:13-slim
FROM $BASE
COPY build/space_*.deb /tmp/
RUN apt-get -qq update \
    && DEBIAN_FRONTEND=noninteractive apt-get -qq install -y --no-install-recommends /tmp/space_*.deb \
    && rm -rf /tmp/space_*.deb /var/lib/apt/lists/* /etc/space/space.conf
ENTRYPOINT ["space"]
CMD ["serve"]
