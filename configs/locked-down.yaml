# yaml-language-server: $schema=schemas/config.json
# A host that runs one known plugin, whatever its environment says, and writes no file.
config: 1
environment: false             # ignore OPDOCK_PLUGIN_PATH and OPDOCK_FLAGS
plugins:
  allow: [cpu@0.*]             # nothing else loads, whatever is installed
  require: [cpu]
  deny: [cpu/mpi]
  # sha256: {cpu: SUM}         # only this build: the sum is from sha256sum libopdock_cpu.so
device: cpu
fallback: none
