/* A backend with pages, as a plugin. It is the process's own memory, and a device's would have the same
 * shape. With pages it can run `paged`, put pools to sleep, and grow blocks in place. */
#define _DEFAULT_SOURCE /* NOLINT(bugprone-reserved-identifier, readability-identifier-naming) */

#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

#include <berth/plugin.h>

static char* at(berth_location location) { return (char*)location.segment + location.offset; }

static void* map(void* address, size_t bytes, int protection) {
  return mmap(address, bytes, protection,
              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address != NULL ? MAP_FIXED : 0), -1, 0);
}

static berth_status create(void* context, const berth_option_value* options, size_t option_count,
                           berth_fail fail, berth_backend_traits* traits, void** self) {
  (void)context, (void)options, (void)option_count, (void)fail, (void)self;
  traits->least_page = (size_t)sysconf(_SC_PAGESIZE);
  return BERTH_OK;
}

static berth_status reserve_range(void* self, size_t bytes, size_t page, void** range) {
  (void)self;
  char* const wider = map(NULL, bytes + page, PROT_NONE);
  if (wider == MAP_FAILED) return BERTH_DECLINED;
  const size_t head = -(uintptr_t)wider % page;
  if (head != 0) munmap(wider, head);
  munmap(wider + head + bytes, page - head);
  *range = wider + head;
  return BERTH_OK;
}

static void release_range(void* self, void* range, size_t bytes) {
  (void)self;
  munmap(range, bytes);
}

static berth_status map_pages(void* self, berth_location start, size_t bytes) {
  (void)self;
  return mprotect(at(start), bytes, PROT_READ | PROT_WRITE) == 0 ? BERTH_OK : BERTH_DECLINED;
}

static berth_status unmap_pages(void* self, berth_location start, size_t bytes, berth_stream stream) {
  (void)self, (void)stream;
  return map(at(start), bytes, PROT_NONE) != MAP_FAILED ? BERTH_OK : BERTH_BACKEND_FAILURE;
}

/* A segment is a range with all its pages mapped. */
static size_t whole_pages(size_t bytes) { return bytes + -bytes % (size_t)sysconf(_SC_PAGESIZE); }

static berth_status allocate(void* self, size_t bytes, size_t alignment, void** segment) {
  if (reserve_range(self, whole_pages(bytes), whole_pages(alignment), segment) != BERTH_OK)
    return BERTH_DECLINED;
  if (map_pages(self, (berth_location){*segment, 0}, whole_pages(bytes)) == BERTH_OK) return BERTH_OK;
  release_range(self, *segment, whole_pages(bytes));
  return BERTH_DECLINED;
}

static berth_status deallocate(void* self, void* segment, size_t bytes, berth_stream stream) {
  (void)stream;
  release_range(self, segment, whole_pages(bytes));
  return BERTH_OK;
}

const berth_plugin* berth_plugin_entry(void) {
  static const berth_backend_table mapped = {.struct_size = sizeof mapped,
                                             .name = "mapped",
                                             .summary = "anonymous mappings, with pages",
                                             .create = create,
                                             .allocate = allocate,
                                             .deallocate = deallocate,
                                             .reserve_range = reserve_range,
                                             .release_range = release_range,
                                             .map_pages = map_pages,
                                             .unmap_pages = unmap_pages};
  static const berth_backend_table* const backends[] = {&mapped, NULL};
  static const berth_plugin plugin = {
      .struct_size = sizeof plugin, .abi = BERTH_PLUGIN_ABI, .backends = backends};
  return &plugin;
}
