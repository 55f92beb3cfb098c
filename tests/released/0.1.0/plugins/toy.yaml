manifest: 1
name: toy
version: 2.0.1
library: libopdock_toy.so
abi: "1.0"
devices: [toy]
provides: [toy, cpu]
