export interface Basket {
  rounds: number;
  modulus: number;
}

type Total = number;

export function price(basket: Basket): Total {
  let total: Total = 0;
  for (let i = 0; i < basket.rounds; i++) total = (total * 31 + i) % basket.modulus; // price
  return total;
}

export const discount = (basket: Basket): Total => {
  const total: Total = price(basket); // discount
  return total - 1;
};
