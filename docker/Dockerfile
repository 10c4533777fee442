# The completion service, for CPUs. From the repository's root: docker build -f docker/Dockerfile .
FROM python:3.14-slim AS build
RUN pip install --no-cache-dir uv && uv venv /opt/kgdb
ENV VIRTUAL_ENV=/opt/kgdb UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1
WORKDIR /source
# The dependencies are a layer of their own, which a change to kgdb leaves as it is.
COPY pyproject.toml constraints.txt ./
RUN uv pip install --torch-backend cpu -c constraints.txt -r pyproject.toml
COPY README.md ./
COPY cypher cypher
COPY loaders loaders
COPY kgdb kgdb
RUN uv pip install --no-deps .

FROM python:3.14-slim
# LightGBM needs OpenMP.
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home --home-dir /data kgdb
COPY --from=build /opt/kgdb /opt/kgdb
COPY --chmod=755 docker/entrypoint.sh docker/healthcheck.py /opt/kgdb/bin/
ENV PATH=/opt/kgdb/bin:$PATH KGDB_HOME=/data KGDB_CACHE=/data/cache
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
# The first start trains a model.
HEALTHCHECK --interval=10s --timeout=5s --start-period=15m CMD ["python", "/opt/kgdb/bin/healthcheck.py", "8000"]
ENTRYPOINT ["entrypoint.sh"]
CMD ["--host", "0.0.0.0"]
