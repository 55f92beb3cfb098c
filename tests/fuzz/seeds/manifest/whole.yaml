manifest: 1
name: toy
version: 1.4.0
vendor: "Toy \u00e9"
library: toy.so
abi: "1.0"
devices: &kinds [toy]
provides: *kinds
requires: {arch: [x86_64, aarch64], cpu: [], libraries: [libm.so.6]}
flags: {level: 1e2, toy.fast: yes}
rules:
  - {match: {op: [toy.probe, lt], dtype: f32, model: "*A1?0*", device: "toy:0"}, flags: {style: fancy}}
