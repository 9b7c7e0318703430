# The environment of every pod. Keys for s3:// go into a Secret named hemdag-s3.
apiVersion: v1
kind: ConfigMap
metadata:
  name: hemdag
data:
  HEMDAG_CACHE_DIR: /tmp/hemdag
  DASK_TEMPORARY_DIRECTORY: /tmp
  # Workers keep the memory of one block for the next.
  MALLOC_TRIM_THRESHOLD_: "268435456"
  MALLOC_MMAP_THRESHOLD_: "33554432"
  # The pods start in any order.
  DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT: 120s
  # An evicted worker counts against every task that it held.
  DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES: "10"
  # hemdag keeps about 6 s of work queued a thread; at Dask's 5 s the cluster would hardly grow.
  DASK_DISTRIBUTED__ADAPTIVE__TARGET_DURATION: 500ms
  # The operator asks these routes for the number of workers, and retires them there.
  DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES: >-
    ["distributed.http.scheduler.api", "distributed.http.scheduler.info",
    "distributed.http.scheduler.json", "distributed.http.health", "distributed.http.statics"]
