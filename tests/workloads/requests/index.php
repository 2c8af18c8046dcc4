<?php
// A front controller. Each endpoint has a function of its own.

function work(float $milliseconds): void
{
    $used = function () {
        $used = getrusage();
        return ($used['ru_utime.tv_sec'] + $used['ru_stime.tv_sec']) * 1e3
            + ($used['ru_utime.tv_usec'] + $used['ru_stime.tv_usec']) / 1e3;
    };
    for ($end = $used() + $milliseconds; $used() < $end;) {
        for ($i = 0; $i < 20000; $i++);
    }
}

function orders(): void { work(6); }
function search(): void { work(3); }
function report(): void { usleep(20000); }

strtok($_SERVER['REQUEST_URI'], '/?;')();
