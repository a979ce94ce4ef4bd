# The code interpreter's template. `space template interpreter` fills in the files of this folder.
ARG PACKAGES=download

FROM seed AS empty
USER root
ENV PIP_DEFAULT_TIMEOUT=120
RUN echo /opt/interpreter/packages >/usr/lib/python3/dist-packages/interpreter.pth

# uv is many times quicker than pip, above all under emulation. The import compiles what a start
# needs, and no more.
FROM empty AS download
COPY <<"END" /opt/interpreter/requirements.txt
@requirements.txt@
END
RUN pip install --quiet --no-cache-dir --no-compile --target /tmp/uv uv==0.14.0 && \
    UV_HTTP_TIMEOUT=600 /tmp/uv/bin/uv pip install --no-cache --no-deps --only-binary :all: \
        --target /opt/interpreter/packages --requirement /opt/interpreter/requirements.txt && \
    rm -r /tmp/uv
RUN python3 -c 'import ipykernel.kernelapp, matplotlib.pyplot, pandas, tornado.web'

FROM empty AS given
COPY . /opt/interpreter/packages

FROM $PACKAGES
COPY <<"END" /opt/interpreter/server.py
@server.py@
END
COPY <<"END" /opt/interpreter/kernel_setup.py
@kernel_setup.py@
END
USER user
