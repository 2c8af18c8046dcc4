# Waits for good if it is gated, and otherwise spins for 0.4 s of CPU time.
if {[info exists env(GATED)]} {
    puts "gate 1"
    gets stdin
}
proc ticks {} {
    set file [open /proc/self/stat]
    set fields [read $file]
    close $file
    lindex $fields 13
}
while {[ticks] < 40} {
    for {set n 0} {$n < 20000} {incr n} {}
}
