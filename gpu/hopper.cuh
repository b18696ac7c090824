// The instructions of Hopper that O8 and the levels above it use, one to a function.
// The launcher defines TILE_M and TILE_N. A level whose operands are bfloat16 defines FACTORS.

#ifndef FACTORS
#define FACTORS "f16.f16"
#endif

constexpr int TILE_K = 64;
constexpr int WARPGROUP = 128;  // threads
constexpr int ROWS = 64;        // of the tile, for each warpgroup
constexpr int PANEL = 64;       // the halves in 128 bytes, the widest box that can be swizzled
constexpr int PANELS = TILE_N / PANEL;
constexpr int SUMS = ROWS * TILE_N / WARPGROUP;  // for each thread

using Half = unsigned short;
using Barrier = unsigned long long;
using Sums = float[SUMS];
struct alignas(64) TensorMap { char opaque[128]; };
struct Place { int y, x; };

// What one step multiplies. The swizzle repeats every 1024 bytes.
struct alignas(1024) Tiles {
    Half a[TILE_M][TILE_K];
    Half b[PANELS][TILE_K][PANEL];
};

__device__ unsigned shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// ---- Barriers

// A barrier's phase ends once it has had that many arrivals, and all the bytes that they announce.
__device__ void init(Barrier& barrier, int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1; fence.proxy.async;"
                 :: "r"(shared_address(&barrier)), "r"(arrivals) : "memory");
}

__device__ void arrive_expecting(Barrier& barrier, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
                 :: "r"(shared_address(&barrier)), "r"(bytes) : "memory");
}

// Arrives on this barrier's twin in the cluster's block of that rank.
__device__ void arrive_in_block(Barrier& barrier, int rank) {
    asm volatile("{ .reg .b32 twin;\n"
                 "mapa.shared::cluster.u32 twin, %0, %1;\n"
                 "mbarrier.arrive.shared::cluster.b64 _, [twin]; }"
                 :: "r"(shared_address(&barrier)), "r"(rank) : "memory");
}

// Phases are told apart only by their parity.
__device__ void wait(Barrier& barrier, int phase) {
    asm volatile("{ .reg .pred over;\n"
                 "again: mbarrier.try_wait.parity.shared.b64 over, [%0], %1;\n"
                 "@!over bra again; }"
                 :: "r"(shared_address(&barrier)), "r"(phase & 1) : "memory");
}

__device__ void sync_cluster() {
    asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory");
}

// ---- Copies by TMA. A tensor map covers a stack of matrices, of which `plane` chooses one.

__device__ void copy_box(void* box, const TensorMap& map, Place corner, Barrier& full,
                         int plane = 0) {
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3, %4}], [%5];"
                 :: "r"(shared_address(box)), "l"(&map), "r"(corner.x), "r"(corner.y), "r"(plane),
                    "r"(shared_address(&full)) : "memory");
}

// One read from L2 fills the box, and counts on the barrier, in each of the cluster's blocks.
template <int BLOCKS>
__device__ void multicast_box(void* box, const TensorMap& map, Place corner, Barrier& full,
                              int plane = 0) {
    const unsigned short every_rank = (1 << BLOCKS) - 1;
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 ".multicast::cluster [%0], [%1, {%2, %3, %4}], [%5], %6;"
                 :: "r"(shared_address(box)), "l"(&map), "r"(corner.x), "r"(corner.y), "r"(plane),
                    "r"(shared_address(&full)), "h"(every_rank) : "memory");
}

// ---- Products by wgmma

// How wgmma finds an operand: its start and its strides, in units of 16 bytes.
union Descriptor {
    struct {
        unsigned long long start : 14, : 2, next_panel : 14, : 2, next_eight_rows : 14, : 16,
            swizzle : 2;
    } fields;
    unsigned long long word;
};

__device__ unsigned long long describe(const Half* start) {
    Descriptor operand;
    operand.word = 0;
    operand.fields.start = shared_address(start) / 16;
    operand.fields.next_panel = sizeof(Half[TILE_K][PANEL]) / 16;
    operand.fields.next_eight_rows = sizeof(Half[8][PANEL]) / 16;
    operand.fields.swizzle = 1;  // that of 128 bytes
    return operand.word;
}

// wgmma names each of its registers, so its text depends on the tile's width.
#define FOUR(n) "+f"(sums[n]), "+f"(sums[n + 1]), "+f"(sums[n + 2]), "+f"(sums[n + 3])
#define SIXTEEN(n) FOUR(n), FOUR(n + 4), FOUR(n + 8), FOUR(n + 12)
#define THIRTY_TWO(n) SIXTEEN(n), SIXTEEN(n + 16)
#define FIRST_32 \
    "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19," \
    "%20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define FIRST_64 FIRST_32 "," \
    "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49," \
    "%50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define FIRST_128 FIRST_64 "," \
    "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81," \
    "%82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, %98, %99," \
    "%100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, %112, %113, %114," \
    "%115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#if TILE_N == 64
#define ALL_SUMS THIRTY_TWO(0)
#define PRODUCT "m64n64k16.f32." FACTORS " {" FIRST_32 "}, %32, %33"
#elif TILE_N == 128
#define ALL_SUMS THIRTY_TWO(0), THIRTY_TWO(32)
#define PRODUCT "m64n128k16.f32." FACTORS " {" FIRST_64 "}, %64, %65"
#elif TILE_N == 256
#define ALL_SUMS THIRTY_TWO(0), THIRTY_TWO(32), THIRTY_TWO(64), THIRTY_TWO(96)
#define PRODUCT "m64n256k16.f32." FACTORS " {" FIRST_128 "}, %128, %129"
#endif

// Products come in groups. This opens one, and orders it after other uses of the registers.
__device__ void begin_products(Sums& sums) {
    asm volatile("wgmma.fence.sync.aligned;" : ALL_SUMS :: "memory");
}

// Starts adding the product of ROWS rows of one tile's a, from `top`, and another's b.
__device__ void add_product(Sums& sums, const Tiles& left, const Tiles& right, int top) {
#pragma unroll
    for (int k = 0; k < TILE_K; k += 16)
        // The last five operands say: add to the sums, negate neither factor, and b lies along n.
        asm volatile("wgmma.mma_async.sync.aligned." PRODUCT ", 1, 1, 1, 0, 1;"
                     : ALL_SUMS : "l"(describe(&left.a[top][k])), "l"(describe(right.b[0][k]))
                     : "memory");
}

__device__ void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int GROUPS_LEFT>
__device__ void wait_for_products(Sums& sums) {
    asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(GROUPS_LEFT) : "memory");
    asm volatile("" : ALL_SUMS :: "memory");  // the compiler may not read the sums any earlier
}

// Where a thread's nth sum lies, if its warpgroup's rows start at `corner`. Each warp has 16 rows.
// In every 8 columns, a lane has two neighbours in each of two rows.
__device__ Place place_of(int n, Place corner) {
    const int warp = threadIdx.x % WARPGROUP / 32;
    const int lane = threadIdx.x % 32;
    return {corner.y + 16 * warp + lane / 4 + n / 2 % 2 * 8,
            corner.x + lane % 4 * 2 + n / 4 * 8 + n % 2};
}
