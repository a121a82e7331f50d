# docker build -f docker/gpu.Dockerfile -t gpucorrect:gpu .
FROM rapidsai/base:26.10-cuda13-py3.13

USER 0
# The base opens /opt/conda to its conda group alone. Only what is closed is changed, as each change copies the file.
RUN find /opt/conda ! -type l ! -perm -o+r -exec chmod o+rX {} +
# The base has no compiled standard library, and our user could not write one.
RUN /opt/conda/bin/python -m compileall -q -x '/(site-packages|test)/' /opt/conda/lib/python3.13
COPY docker/requirements-gpu.txt docker/from-rapids.txt /src/
# A virtual environment on top of RAPIDS. The constraints keep pip from replacing what RAPIDS was built against.
RUN /opt/conda/bin/python -m venv --system-site-packages /opt/gpucorrect \
    && /opt/conda/bin/python -m pip list --format=freeze > /src/base.txt \
    && grep -iEf /src/from-rapids.txt /src/base.txt > /src/constraints.txt \
    && /opt/gpucorrect/bin/pip install --no-cache-dir -c /src/constraints.txt -r /src/requirements-gpu.txt
COPY . /src/
RUN /opt/gpucorrect/bin/pip install --no-cache-dir -c /src/constraints.txt /src/ \
    && mkdir -m 1777 /cache /data

# The base image's entry point activates conda, and this one does not: CONDA_PREFIX is where CuPy finds CUDA.
# USER serves libraries that look up a name for the user id, which may have none.
ENV PATH=/opt/gpucorrect/bin:/opt/conda/bin:$PATH CONDA_PREFIX=/opt/conda \
    HOME=/cache USER=gpucorrect PYTHONUNBUFFERED=1
USER 10001:10001
WORKDIR /data
ENTRYPOINT ["gpucorrect"]
CMD ["--help"]
