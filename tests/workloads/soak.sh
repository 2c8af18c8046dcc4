# soak.sh BASIC WORKLOADS: short processes without end, in the current folder. Each round has a
# binary, a process name and a script that no round before it had.
set -eu
round=0
while :; do
    round=$((round + 1))
    { cat "$1"; echo $round; } > run-$round
    chmod +x run-$round
    ./run-$round 40
    echo "def step_$round(): sum(i * i for i in range(500000))
step_$round()" > job_$round.py
    /usr/bin/python3 job_$round.py
    php8.2 -n "$2/storefront.php" 1 40
    gcc -O2 -c "$2/basic.c" -o basic.o
    [ $((round % 10)) -ne 0 ] || node "$2/service.js" 300
    rm run-$round job_$round.py
    sleep 1
done
