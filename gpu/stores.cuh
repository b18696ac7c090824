// How O9 and the levels above it store a tile: through shared memory, and from there by TMA.
//
// A warp's own stores hold it up until L2 has taken them, and the tensor cores wait with it. TMA
// takes a box at a time in the background, and leaves out what lies past the edges of c.

constexpr int BOX_ROWS = 16;     // those of one warp
constexpr int BOX_COLUMNS = 32;  // the floats in 128 bytes
constexpr int BOX_SUMS = BOX_ROWS * BOX_COLUMNS / 32;  // of each thread

// Each warp has two, so that it can fill one while TMA reads the other.
struct alignas(1024) Box { float values[BOX_ROWS][BOX_COLUMNS]; };
using Boxes = Box[TILE_M / BOX_ROWS][2];

// A stack of M x N matrices, one for each slice of K.
struct Output {
    const TensorMap& map;
    bool has_map;  // TMA needs each row to start on 16 bytes
    float* values;
    int M, N;
};

__device__ void send_box(const Box& box, const TensorMap& map, Place corner, int slice) {
    asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];\n"
                 "cp.async.bulk.commit_group;"
                 :: "l"(&map), "r"(corner.x), "r"(corner.y), "r"(slice), "r"(shared_address(&box))
                 : "memory");
}

// TMA's swizzle moves each 16 bytes of a row by the row's number.
__device__ float& at(Box& box, int row, int column) { return box.values[row][column ^ row % 8 * 4]; }

// Two neighbouring rows would meet in the same banks, so odd rows fill the box's halves in the
// other order.
__device__ void fill_box(Box& box, const float* sums) {
#pragma unroll
    for (int n = 0; n < BOX_SUMS; n += 2) {
        const Place place = place_of(n, {0, 0});
        const bool is_odd = place.y % 2;
        const int column = is_odd ? place.x ^ BOX_COLUMNS / 2 : place.x;
        const int twin = n ^ BOX_SUMS / 2;
        const float2 pair = {is_odd ? sums[twin] : sums[n], is_odd ? sums[twin + 1] : sums[n + 1]};
        reinterpret_cast<float2&>(at(box, place.y % BOX_ROWS, column)) = pair;
    }
}

// Where TMA cannot, the warp stores the box itself, with its lanes along a row.
__device__ void store_box(Box& box, Output c, Place corner, int slice) {
    const int lane = threadIdx.x % 32;
    const int rows_inside = corner.x + lane < c.N ? c.M - corner.y : 0;
    float* target = c.values + (size_t(slice) * c.M + corner.y) * c.N + corner.x + lane;
#pragma unroll
    for (int row = 0; row < BOX_ROWS; ++row, target += c.N) {
        const float value = at(box, row, lane);
        if (row < rows_inside) *target = value;
    }
}

// The warpgroup's rows start at `corner`.
__device__ void store_tile(Boxes& boxes, Output c, int slice, Place corner, const Sums& sums) {
    const int warp = threadIdx.x / 32;
    const bool is_sender = threadIdx.x % 32 == 0;
#pragma unroll
    for (int number = 0; number < TILE_N / BOX_COLUMNS; ++number) {
        Box& box = boxes[warp][number % 2];
        if (is_sender) asm volatile("cp.async.bulk.wait_group.read 1;" ::: "memory");
        __syncwarp();
        fill_box(box, &sums[number * BOX_SUMS]);
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");  // lets TMA see those stores
        __syncwarp();
        const Place place = {corner.y + warp % 4 * BOX_ROWS, corner.x + number * BOX_COLUMNS};
        if (!c.has_map)
            store_box(box, c, place, slice);
        else if (is_sender)
            send_box(box, c.map, place, slice);
    }
}

// A block's shared memory must outlast the stores from it.
__device__ void finish_stores() {
    if (threadIdx.x % 32 == 0) asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
}
