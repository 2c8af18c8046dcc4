<?php
// Works 30% and sleeps 70%, and reports the microseconds that it took.

function ran() {
    $usage = getrusage();
    return ($usage['ru_utime.tv_sec'] + $usage['ru_stime.tv_sec']) * 1000000
        + $usage['ru_utime.tv_usec'] + $usage['ru_stime.tv_usec'];
}

function work() {
    for ($end = ran() + 9000; ran() < $end;) {
        for ($i = 0; $i < 10000; $i++) {}
    }
}

function rest() {
    usleep(21000);
}

function duty() {
    for ($i = 0; $i < 100; $i++) {
        work();
        rest();
    }
}

[$began, $ran] = [hrtime(true), ran()];
duty();
printf("elapsed %d\nran %d\n", (hrtime(true) - $began) / 1000, ran() - $ran);
