name: reactor
description: A cooled tank with an exothermic reaction is held at its unstable middle state; minutes, mol/L and kelvin.
constants: {k0: 7.2e10, activation: 8750, heat: 209.2, cooling: 2.092, feed: 350}
parameters:
  - {name: goal, range: [345, 355], default: 350}
states:
  - {name: c, range: [0.1, 0.9]}
  - {name: T, range: [330, 365]}
controls:
  - {name: coolant, bounds: [250, 350]}
let:
  rate: k0*exp(-activation/T)*c
  k_goal: k0*exp(-activation/goal)
  c_goal: 1/(1 + k_goal)
  coolant_goal: goal - (feed - goal + heat*k_goal*c_goal)/cooling
dynamics:
  c: 1 - c - rate
  T: feed - T + heat*rate + cooling*(coolant - T)
running_cost: 100*(c - c_goal)^2 + 0.05*(T - goal)^2 + 0.005*(coolant - coolant_goal)^2
horizon: infinite
start:
  low: [0.3, 338]
  high: [0.65, 356]
shock: {std: [0.05, 2]}
