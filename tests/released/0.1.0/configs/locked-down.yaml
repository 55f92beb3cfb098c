# yaml-language-server: $schema=schemas/config.json
# A host that runs one known plugin, whatever its environment says, and writes no file.
config: 1
environment: false             # ignore OPDOCK_PLUGIN_PATH and OPDOCK_FLAGS
plugins:
  require: [cpu]
  deny: [cuda, xpu, nvtx, cpu/mpi]
device: cpu
fallback: none
rules:
  - {use: cpu}                 # even if another plugin is installed beside it
