# docker build -f docker/cpu.Dockerfile -t gpucorrect:cpu .
FROM python:3.13.18-slim-trixie

# The base has no compiled standard library, and our user could not write one.
RUN python -m compileall -q -x /site-packages/ /usr/local/lib/python3.13
COPY docker/requirements-cpu.txt /src/
RUN python -m venv /opt/gpucorrect \
    && /opt/gpucorrect/bin/pip install --no-cache-dir --only-binary :all: --no-deps -r /src/requirements-cpu.txt
COPY . /src/
RUN /opt/gpucorrect/bin/pip install --no-cache-dir --no-deps /src/ \
    && /opt/gpucorrect/bin/pip check \
    && mkdir -m 1777 /cache /data

# Numba, CuPy and Matplotlib all cache under HOME.
# USER serves libraries that look up a name for the user id, which may have none.
ENV PATH=/opt/gpucorrect/bin:$PATH HOME=/cache USER=gpucorrect PYTHONUNBUFFERED=1
USER 10001:10001
WORKDIR /data
ENTRYPOINT ["gpucorrect"]
CMD ["--help"]
