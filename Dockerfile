FROM python:3.12-slim

COPY pyproject.toml README.md /source/
COPY src /source/src
RUN pip install --no-cache-dir '/source[serve,text]' \
    && useradd --uid 1000 --create-home sureset
# So that a container starts without compiling, on this processor or another of its kind.
RUN sureset compile

# /data holds the model and its ledger. It also keeps anything that is compiled later.
USER sureset
WORKDIR /data
ENV NUMBA_CACHE_DIR=/data/.compiled
EXPOSE 8000
HEALTHCHECK --start-period=120s CMD ["python", "-c", \
    "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/health')"]

# It won't start on this address unless SURESET_TOKEN is set.
ENTRYPOINT ["sureset", "serve", "--host", "0.0.0.0"]
CMD ["model.sureset"]
