# Targets: `serve`, for the API and the workers, and `train`. Build from the project's root.
FROM python:3.14.8-slim-trixie AS base
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 ORT_DISABLE_TELEMETRY=1 PYTHONUNBUFFERED=1
# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 10001 --create-home plr && install -d -o plr -g plr /model /runs /secrets /store
WORKDIR /home/plr

FROM base AS wheel
COPY README.md pyproject.toml constraints.txt /src/
COPY service /src/service
COPY model_export /src/model_export
RUN pip wheel --no-deps --wheel-dir /wheels /src && cp /src/constraints.txt /wheels

FROM base AS serve
# cpu or gpu. The gpu extra brings its own CUDA libraries, so the host needs only a driver.
ARG RUNTIME=cpu
COPY --from=wheel /wheels /wheels
RUN pip install --constraint /wheels/constraints.txt "$(echo /wheels/*.whl)[${RUNTIME}]"
USER 10001
CMD ["plr", "--help"]

FROM base AS train
# Empty for PyPI's torch, which has CUDA and is several gigabytes larger.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
COPY --from=wheel /wheels /wheels
# The trainer checks its export on the CPU, whichever torch it has.
RUN pip install --no-deps --constraint /wheels/constraints.txt ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} torch==2.16.0 \
    && pip install --constraint /wheels/constraints.txt "$(echo /wheels/*.whl)[cpu,train]"
COPY docker/prepare.sh /app/prepare.sh
USER 10001
CMD ["sh", "/app/prepare.sh"]
