# A GPU worker. From the repository's root: docker build -f deployments/Dockerfile -t deepcoder-worker .
# torch and vLLM bring their CUDA libraries; the host supplies the driver, and a kernel with Landlock.
FROM python:3.12-slim
# Triton compiles its launchers at run time.
RUN apt-get update && apt-get install -y --no-install-recommends g++ && rm -rf /var/lib/apt/lists/*
COPY pyproject.toml constraints.txt README.md /source/
COPY src /source/src
RUN pip install --no-cache-dir --constraint /source/constraints.txt '/source[gpu]'
ENV DEEPCODER_WORKSPACE=/data/workspace HF_HOME=/data/huggingface DO_NOT_TRACK=1 PREFECT_SERVER_ANALYTICS_ENABLED=false
VOLUME /data
WORKDIR /data
CMD ["deepcoder", "serve"]
