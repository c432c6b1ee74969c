# PostgreSQL with pgvec and pgvector: docker build -t localhost/pgvec .
ARG BASE=debian:trixie-slim
ARG PG=17

FROM ${BASE} AS server
ARG PG
# The package would otherwise make a cluster of its own.
RUN mkdir -p /etc/postgresql-common/createcluster.d \
    && echo 'create_main_cluster = false' > /etc/postgresql-common/createcluster.d/none.conf \
    && apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        postgresql-${PG} postgresql-plpython3-${PG} postgresql-${PG}-pgvector python3 \
    && rm -rf /var/lib/apt/lists/*
ENV PATH=/usr/lib/postgresql/${PG}/bin:$PATH PGDATA=/var/lib/postgresql/data LANG=C.UTF-8

FROM server AS build
RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends binutils python3-venv
COPY . /source
# An image travels, so by default its kernels ask for no more than AVX2. With PORTABLE=0 they use all that the
# building processor has.
ARG PORTABLE=1
RUN python3 -m venv /venv && /venv/bin/pip install --quiet /source && PGVEC_PORTABLE=${PORTABLE} /venv/bin/pgvec install

FROM server
ARG PG
COPY --from=build /usr/lib/postgresql/${PG}/lib/pgvec /usr/lib/postgresql/${PG}/lib/pgvec
COPY --from=build /usr/lib/postgresql/${PG}/lib/pgvec.so /usr/lib/postgresql/${PG}/lib/
COPY --from=build /usr/share/postgresql/${PG}/extension/pgvec* /usr/share/postgresql/${PG}/extension/
COPY docker/entrypoint /usr/local/bin/pgvec-entrypoint
RUN chmod 755 /usr/local/bin/pgvec-entrypoint && install -d -o postgres -g postgres -m 700 "$PGDATA"
USER postgres
VOLUME /var/lib/postgresql/data
EXPOSE 5432
STOPSIGNAL SIGINT
ENTRYPOINT ["pgvec-entrypoint"]
CMD ["postgres"]
