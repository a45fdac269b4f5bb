# See docs/deployment.md. BASE may also be Debian 13.
ARG BASE=docker.io/library/debian:12-slim

FROM $BASE AS build
WORKDIR /src
# The packages come first, so that a change to the source does not install them again.
COPY scripts/common.sh scripts/
RUN bash -ec 'source scripts/common.sh; want_build_packages; install_missing'
COPY . .
RUN autoreconf --install \
    && ./configure --quiet --prefix=/usr/local --sysconfdir=/etc \
    && make -j "$(nproc)" install-strip DESTDIR=/staged \
    && echo 'classifier-dir = /var/lib/syzencoder/classifiers' >>/staged/etc/syzencoderd.conf
# The libraries' packages have other names in each release of Debian, so ask which were linked.
RUN readelf --dynamic /staged/usr/local/bin/* | sed -n 's|.*(NEEDED).*\[\(.*\)\]|*/\1|p' \
    | xargs dpkg-query --search >/owners && cut -d : -f 1 /owners | sort -u >/packages

FROM $BASE
COPY --from=build /packages /usr/local/share/syzencoder/packages
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ca-certificates $(cat /usr/local/share/syzencoder/packages) \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 8470 syzencoder \
    && useradd --uid 8470 --gid 8470 --home-dir /var/lib/syzencoder syzencoder \
    && install -d -o 8470 -g 8470 /var/cache/syzencoder /var/lib/syzencoder/classifiers \
        /var/lib/syzencoder/state
COPY --from=build /staged/ /

# A number, so that Kubernetes can tell that it is not root.
USER 8470:8470
ENV HF_HOME=/var/cache/syzencoder SYZENCODER_LISTEN=0.0.0.0:8470

# MODEL names a model on the hub to bake in. HF_ENDPOINT names a mirror to fetch it from.
ARG MODEL="" REVISION="" HF_ENDPOINT=""
ENV SYZENCODER_MODEL=$MODEL SYZENCODER_REVISION=$REVISION
RUN if [ -n "$MODEL" ]; then syzencoder pull; fi

EXPOSE 8470
# The start period leaves time to download a model that is neither baked in nor mounted.
HEALTHCHECK --interval=10s --timeout=10s --start-period=1h CMD ["syzencoder", "ping"]
ENTRYPOINT ["syzencoderd"]
