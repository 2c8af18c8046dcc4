defmodule Shop.Cart do
  def total(items), do: Enum.reduce(items, 0, fn item, sum -> price(item) + sum end) + 1
  defp price(0), do: 0
  defp price(item), do: price(item - 1)
end

IO.puts("gate 1")
IO.gets("")
Shop.Cart.total(List.duplicate(1_000_000, 400))
IO.puts("gate 2")
IO.gets("")
