# Written by `opdock tune`, which keeps edits but not comments.
profile: 1
devices:
  - kind: cpu
    model: "AMD EPYC (avx512bf16)"
    plugins: {cpu: "0.1.0", acme: "1.4.0"}
    routes:
      - case: "acme.gelu f32[4096]"
        order: [acme/fast]
        seconds: {acme/fast: 8.076e-05}
      - case: "lt f32[4096] f32[4096]"
        order: [cpu/avx512, cpu/avx2, cpu/portable, acme/fast]
        seconds: {cpu/avx512: 1.900e-07, cpu/avx2: 2.495e-07, cpu/portable: 2.749e-06, acme/fast: 2.000e-02}
      - case: "topk f32[64,96] k=8"
        order: [cpu/avx512, cpu/avx2, cpu/portable]
        seconds: {cpu/avx512: 3.732e-05, cpu/avx2: 2.118e-05, cpu/portable: 1.717e-05}
  - kind: toy
    model: "Toy A100"
    plugins: {toy: "2.0.1"}
    routes:
      - case: "toy.probe f32[1000]"
        order: [toy/first, toy/second]
        seconds: {toy/first: 1.000e-06, toy/second: 3.000e-06}
        flags: {toy.fast: true}
      - case: "toy.probe i8[10]"
        order: [toy/second]
        seconds: {toy/second: 2.000e-06}
        wrong: {toy/first: "seen[0] is 1, and should be 2"}
