# Burns CPU time under each kind of frame. A method whose name starts with `in_` tells the scenes apart.

require_relative "common"

%w[method singleton mixin object anonymous defined rescue eval callback thread fiber enumerator ractor child
   moved].each { |scene| eval("def in_#{scene} = burn", binding, __FILE__, __LINE__) }

module Shop
  module Priced
    def total = in_mixin
  end

  # Its name is not its first variable, and is too long to lie in its object.
  WarehouseWithAVeryLongNameIndeed = Class.new do
    @note = "no name"
    def größe = in_method
  end
  WarehouseWithAVeryLongNameIndeed.instance_variable_set(:@later, "no name either")

  class Cart
    include Priced

    def self.open = in_singleton

    define_method(:made) { in_defined }

    def pay
      raise "declined"
    rescue RuntimeError
      in_rescue
    end

    def <<(_item)
      { a: 1 }.each_pair do
        (1..1).each_with_index do
          "a" =~ /a/
          in_callback
        end
      end
    end
  end
end

def scenes
  cart = Shop::Cart.new
  def cart.own = in_object
  Shop::WarehouseWithAVeryLongNameIndeed.new.größe
  Shop::Cart.open
  cart.total
  cart.own
  Class.new { def nameless = in_anonymous }.new.nameless
  cart.made
  cart.pay
  eval("in_eval", binding, "template.rb", 1)
  cart << 1
end

def others
  Thread.new { in_thread }.join
  Fiber.new { in_fiber }.resume
  Enumerator.new { |out| out << in_enumerator }.next
  Process.wait(fork { 1.then { in_child } })
end

# Code that is made among garbage, so that compaction has somewhere to move it.
def compacted
  garbage = Array.new(100_000) { +"" }
  eval("class Late; def go = in_moved; end", TOPLEVEL_BINDING, "late.rb")
  garbage.clear
  GC.verify_compaction_references(toward: :empty, (RUBY_VERSION < "3.2" ? :double_heap : :expand_heap) => true)
  Late.new.go
end

def isolated
  Warning[:experimental] = false
  ractor = Ractor.new { in_ractor }
  ractor.respond_to?(:value) ? ractor.value : ractor.take
end

gate
scenes
others
compacted
isolated
