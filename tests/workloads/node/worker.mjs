// An ES module on a thread of its own.
import { cpuMs } from "./common.js";

class Größe {
  static 計算(x) {
    for (let i = 0; i < 1000000; i++) x = Math.imul(x, 31) + i | 0; // method
    return x;
  }
}

const jobs = {};
jobs.inferred = function () {
  return Größe.計算(1); // inferred
};

// The clock is the whole process's, so the compiler's threads take a part of this.
for (const end = cpuMs() + 800; cpuMs() < end; ) jobs.inferred(); // top
