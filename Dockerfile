# One image for the API and for CPU and GPU workers.
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
# Left out, torch comes with CUDA, which takes several GB. PyTorch's index of CPU wheels gives a small image.
ARG TORCH_INDEX_URL=""
WORKDIR /source
COPY requirements.lock ./
RUN python3 -m venv /opt/ustar \
    && /opt/ustar/bin/pip install --no-cache-dir ${TORCH_INDEX_URL:+--index-url "$TORCH_INDEX_URL"} "$(grep '^torch==' requirements.lock)"
COPY pyproject.toml README.md LICENSE ./
COPY client/src client/src
COPY src src
RUN /opt/ustar/bin/pip install --no-cache-dir --constraint requirements.lock .

FROM ${BASE}
RUN useradd --uid 10001 --create-home ustar && install -d -o ustar -g ustar /data
COPY --from=build /opt/ustar /opt/ustar
ENV PATH=/opt/ustar/bin:$PATH USTAR_HOST=0.0.0.0 USTAR_DATA_DIR=/data USTAR_PULSE_FILE=/tmp/pulse
USER 10001
WORKDIR /home/ustar
# The kernels, for this kind of CPU. On another kind, the first start compiles them again.
RUN python -c "from ustar.solvers import warm_up; warm_up.serving(); warm_up.planning(); warm_up.backing_up()"
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=5m CMD ["python", "-m", "ustar.app.probe"]
ENTRYPOINT ["ustar"]
CMD ["serve"]
