// Bun drops the types and the comments, and moves the class to the top.
interface Item {
  price: number;
}

function sum(items: Item[]): number {
  let total = 0;
  for (const item of items) total = (total + item.price) % 1009;
  return total;
}

/**
 * sum(this.items)
 */
class Cart<T extends Item> {
  constructor(private items: T[]) {}

  total(): number {
    return 1 + sum(this.items);
  }
}

const cart = new Cart<Item>(Array.from({ length: 10000 }, (_, price) => ({ price })));
while (process.cpuUsage().user < 7e5)
  cart.total();
await Bun.sleep(300);
