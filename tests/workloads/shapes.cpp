// Burns under a namespace, a template and a virtual call.
#include "workload.h"

namespace geometry {
struct Shape {
    virtual void draw(int ms) const = 0;
};

template <typename T> struct Grid {
    FRAME static void fill(T ms) { BURN(ms); }
};

struct Circle : Shape {
    FRAME void draw(int ms) const override { Grid<long>::fill(ms); }
};

FRAME void render(const Shape &shape) { shape.draw(700); }
}

int main() { geometry::render(geometry::Circle()); }
