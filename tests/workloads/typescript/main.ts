// Each line that ends in a function's name is where that function spends its time.
import { type Basket, discount } from "./prices";

declare const process: { cpuUsage(): { user: number } };
declare function setTimeout(callback: () => void, ms: number): void;

enum Size {
  Small = 200000,
  Modulus = 1000003,
}

const rules = {
  apply: (basket: Basket): number => discount(basket) + 1, // apply
};

class Order {
  total: number;

  constructor(basket: Basket) {
    this.total = this.settle(basket); // Order
  }

  settle(basket: Basket): number {
    return rules.apply(basket) + 1; // settle
  }
}

function checkout(): number {
  let total = 0;
  for (const end = process.cpuUsage().user + 4e5; process.cpuUsage().user < end; ) {
    total += new Order({ rounds: Size.Small, modulus: Size.Modulus }).total; // checkout
  }
  return total;
}

checkout();
// Names are read from the heap, so the process outlives its last sample.
setTimeout(() => {}, 300);
