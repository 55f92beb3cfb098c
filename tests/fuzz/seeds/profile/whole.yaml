profile: 1
devices:
  - kind: toy
    model: "Toy A100"
    plugins: {toy: "1.0.0", acme: "2"}
    routes:
      - case: "toy.probe f32[7] style=fancy"
        order: [toy/second, toy/first]
        seconds: {toy/second: 1.5e-06, toy/first: 2e-6}
        flags: {toy.level: 9, toy.fast: true}
        wrong: {toy/first: "off by one"}
      - {case: "topk f16[64,2^10]@1,0 k=8", order: cpu/avx2}
  - {kind: toy, model: other}
