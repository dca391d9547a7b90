# Runs `wakepost unpack`: see docs/reference/packs.md. This file has not been built by the project's tests.
FROM python:3.13 AS build
COPY . /source
RUN python -m venv /opt/wakepost && /opt/wakepost/bin/pip install --no-cache-dir /source

FROM python:3.13-slim
COPY --from=build /opt/wakepost /opt/wakepost
RUN useradd --system --uid 10001 wakepost && install -d -o wakepost /state
USER 10001
VOLUME /state
EXPOSE 9464
HEALTHCHECK CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:9464/health', timeout=5)"]
ENTRYPOINT ["/opt/wakepost/bin/wakepost", "unpack", "--state", "/state", "--http", "0.0.0.0:9464"]
