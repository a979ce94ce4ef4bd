FROM e2bdev/base
WORKDIR /app
COPY numbers /app/numbers
