# The full image has a compiler, for platforms on which a dependency ships no wheel.
FROM python:3.11-bookworm AS build
WORKDIR /src
COPY pyproject.toml README.md constraints.txt ./
COPY schemas schemas
COPY services services
RUN python -m venv /opt/moorage
RUN /opt/moorage/bin/pip install --constraint constraints.txt .

FROM python:3.11-slim-bookworm
RUN useradd --create-home --uid 10001 moorage
COPY --from=build /opt/moorage /opt/moorage
ENV PATH=/opt/moorage/bin:$PATH
# The installed code is root's, so Numba cannot keep its compiled search beside it.
ENV NUMBA_CACHE_DIR=/home/moorage/.cache/numba
ENV PYTHONUNBUFFERED=1
USER 10001
WORKDIR /home/moorage
ENTRYPOINT ["moorage"]
CMD ["--help"]
