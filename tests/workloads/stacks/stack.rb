# Prints its own stack, and stays on that line for good. With an argument, it naps there too.

# What Ruby 3.4 and later put before these labels by themselves.
OWNERS = { "stay" => "Object#", "price" => "Shop::Cart#", "open" => "Shop.", "sort_by" => "Enumerable#",
           "each_entry" => "Enumerable#", "each" => "Shop::Cart#" }.freeze
C_METHODS = /(sort_by|each_entry)\z/

def show
  frames = caller_locations.reverse.map do |place|
    label = place.label.sub(/(?<![#.\w])\w+\z/) { |name| "#{OWNERS[name]}#{name}" }
    label.match?(C_METHODS) && !label.start_with?("block") ? label : "#{label} (#{place.path}:#{place.lineno})"
  end
  $stdout.puts "stack #{frames.join(";")}"
  $stdout.flush
  1
end

def stay(naps)
  n = nil
  n = (n || show) + 1 and naps and n % 20_000 == 0 and sleep(0.01) while true
end

module Shop
  class Cart
    include Enumerable

    def each
      yield 1
    end

    def price
      sort_by do
        stay(!ARGV.empty?)
      end
    end
  end

  def self.open
    Cart.new.each_entry { Cart.new.price }
  end
end

Shop.open
