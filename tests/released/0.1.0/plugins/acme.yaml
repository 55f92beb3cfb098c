manifest: 1
name: acme
version: 1.4.0
vendor: Acme
library: libopdock_acme.so
abi: "1.0"
provides: [cpu]
requires: {arch: [x86_64, aarch64], libraries: [libm.so.6]}
flags: {tile: 128}
rules:
  - {match: {op: acme.gelu}, flags: {tile: 4096}}
