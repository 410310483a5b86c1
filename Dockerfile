# One image for every step of the pipeline and for Beam's workers, and a variant each for trainers on a GPU or a TPU.
#   docker build --platform linux/amd64 --tag afra .
#   docker build --platform linux/amd64 --tag afra:gpu --target gpu .
#   docker run --rm --volume "$PWD:/data" --entrypoint afra afra demo

FROM python:3.10-bookworm AS base
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PYTHONUNBUFFERED=1
COPY constraints.txt /afra/
RUN pip install --no-deps --requirement /afra/constraints.txt
COPY . /afra
RUN pip install --no-deps /afra \
    && pip install --constraint /afra/constraints.txt --requirement /afra/requirements-text.in
# Dataflow, Flink and Spark start a worker through the entry point. Vertex and Kubeflow give their own command.
COPY --from=apache/beam_python3.10_sdk:2.63.0 /opt/apache/beam /opt/apache/beam
# For Flink and Spark, the step that submits a job starts Beam's job server, which is a Java program.
COPY --from=eclipse-temurin:11-jre /opt/java/openjdk /opt/java/openjdk
ENV JAVA_HOME=/opt/java/openjdk PATH=/opt/java/openjdk/bin:$PATH
ENTRYPOINT ["/opt/apache/beam/boot"]
WORKDIR /data

FROM base AS gpu
RUN pip install --constraint /afra/constraints.txt "tensorflow[and-cuda]==2.15.1"
# Vertex and GKE mount the host's driver here.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility

# A TPU VM needs Google's own build of TensorFlow 2.15, and the libtpu that goes with it.
FROM base AS tpu
RUN pip install --no-deps --force-reinstall \
    https://storage.googleapis.com/cloud-tpu-tpuvm-artifacts/tensorflow/tf-2.15.0/tensorflow-2.15.0-cp310-cp310-manylinux_2_17_x86_64.manylinux2014_x86_64.whl
ADD https://storage.googleapis.com/cloud-tpu-tpuvm-artifacts/libtpu/1.9.0/libtpu.so /lib/libtpu.so

# Last, so that it is the default.
FROM base AS cpu
