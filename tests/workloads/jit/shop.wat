;; A guest with C++ names: mangled, and as wasm-ld writes them by default. It also calls its host.
(module
  (import "host" "work" (func $work))
  (func $run (export "run") (call $_ZN4shop8checkoutEv))
  (func $_ZN4shop8checkoutEv
    (call $_ZN4shop4Cart5totalEi (i32.const 3000000))
    (call $"shop::pay(unsigned long, char const*)"))
  (func $_ZN4shop4Cart5totalEi (param $n i32)
    (loop $again (br_if $again (local.tee $n (i32.sub (local.get $n) (i32.const 1))))))
  (func $"shop::pay(unsigned long, char const*)" (call $work)))
