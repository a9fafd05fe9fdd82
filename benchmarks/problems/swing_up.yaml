name: swing_up
description: A cart with a bounded force swings its pole up from hanging; angle = 0 is upright.
constants: {cart: 1, pole: 0.3, l: 0.5, g: 9.81}
states:
  - q
  - {name: angle, range: [-pi, pi], periodic: true}
  - v
  - omega
controls:
  - {name: force, bounds: [-12, 12]}
let:
  a: (force + pole*sin(angle)*(l*omega^2 - g*cos(angle))) / (cart + pole*sin(angle)^2)
dynamics: {q: v, angle: omega, v: a, omega: (g*sin(angle) - a*cos(angle)) / l}
running_cost: q^2 + 4*(1 - cos(angle)) + 0.05*force^2
terminal_cost: 10*q^2 + 40*(1 - cos(angle)) + v^2 + omega^2
horizon: 2.5
start: {mean: [0, pi, 0, 0], std: [0.2, 0.2, 0.2, 0.4]}
