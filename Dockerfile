# CPU:   docker build -t demur .
# CUDA:  docker build -t demur:cuda --build-arg TORCH=cu132 .
# The CUDA wheels include their libraries, so both variants use one base: any Debian with Python 3.14 and venv.
ARG BASE=python:3.14-slim-trixie

# A separate stage, so that the dependency layers are rebuilt only when their requirements change.
FROM ${BASE} AS requirements
WORKDIR /src
COPY pyproject.toml ./
RUN python3 -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" \
        > requirements.txt \
    && grep '^torch>' requirements.txt > torch.txt

FROM ${BASE} AS build
ARG TORCH=cpu
# If empty, torch is installed from pip's configured index.
ARG TORCH_INDEX=https://download.pytorch.org/whl/${TORCH}
ENV PATH=/opt/demur/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /src

# torch is installed first, from its own index: on Linux, PyPI's is a CUDA build of several gigabytes.
COPY --from=requirements /src/torch.txt ./
RUN python3 -m venv /opt/demur \
    && pip install --no-deps ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} --requirement torch.txt

COPY --from=requirements /src/requirements.txt ./
RUN pip install --requirement requirements.txt

COPY . .
RUN pip install --no-deps .

FROM ${BASE}
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /tmp --shell /usr/sbin/nologin demur
COPY --from=build /opt/demur /opt/demur
ENV PATH=/opt/demur/bin:$PATH HOME=/tmp DEMUR_HOST=0.0.0.0 DEMUR_PORT=8000
# A numeric user, so that Kubernetes can verify runAsNonRoot.
USER 10001:10001
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=120s CMD ["python", "-c", "import http.client, os; \
connection = http.client.HTTPConnection('127.0.0.1', int(os.environ['DEMUR_PORT']), timeout=4); \
connection.request('GET', '/health/ready'); raise SystemExit(connection.getresponse().status != 200)"]
ENTRYPOINT ["demur"]
CMD ["serve", "--example"]
