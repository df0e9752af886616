# Builds the C tests and examples against a built library. `./dev test c_tests` runs them.
LIBRARY_DIR ?= ../target/release
INCLUDE_DIR ?= ../include
OUT ?= ../target/c-tests/plain
GLSLANG ?= glslangValidator

CFLAGS ?= -O1 -g
CXXFLAGS ?= -O2 -g
COMMON = -Wall -Wextra -pedantic -Werror -I$(INCLUDE_DIR)
ifdef SANITIZE
COMMON += -fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer
endif
FLAGS = -std=c99 $(COMMON) $(CFLAGS)
# Vulkan's structs and Sluice's are meant to be zero after their first fields.
ENGINE_FLAGS = -std=c++17 $(COMMON) -Wno-missing-field-initializers -pthread $(CXXFLAGS)
# An RPATH, unlike a RUNPATH, also serves the dlopen of a sanitizer's interceptor.
SEARCH = -L$(LIBRARY_DIR) -Wl,--disable-new-dtags,-rpath,$(abspath $(LIBRARY_DIR))
SLUICE = -lsluice

all: $(patsubst %.c,$(OUT)/%,$(wildcard *.c) $(notdir $(wildcard ../examples/*.c))) $(OUT)/engine

# It loads the library itself.
$(OUT)/dlopen: SLUICE =
# It is a host with Vulkan objects of its own.
$(OUT)/embedding: SLUICE += -lvulkan
# It counts the threads of an OpenMP pool.
$(OUT)/perf_scope: FLAGS += -fopenmp

$(OUT)/%: %.c $(wildcard *.h) $(INCLUDE_DIR)/sluice.h Makefile | $(OUT)
	$(CC) $(FLAGS) -D_GNU_SOURCE -pthread $< -o $@ $(SEARCH) $(SLUICE) -lm -ldl

$(OUT)/%: ../examples/%.c $(INCLUDE_DIR)/sluice.h Makefile | $(OUT)
	$(CC) $(FLAGS) $< -o $@ $(SEARCH) $(SLUICE) -lm

$(OUT)/perf_cost: ../benches/perf_cost.c $(wildcard *.h) $(INCLUDE_DIR)/sluice.h Makefile | $(OUT)
	$(CC) $(FLAGS) -O2 -D_GNU_SOURCE $< -o $@ $(SEARCH) $(SLUICE) -lpapi -lm

$(OUT)/perf_builds: ../benches/perf_builds.c $(wildcard *.h) $(INCLUDE_DIR)/sluice.h Makefile | $(OUT)
	$(CC) $(FLAGS) -O2 -D_GNU_SOURCE $< -o $@ $(SEARCH) $(SLUICE) -lm -ldl

$(OUT)/harness: ../benches/harness.cpp $(wildcard $(INCLUDE_DIR)/*) Makefile | $(OUT)
	$(CXX) -std=c++17 $(COMMON) $(CXXFLAGS) $< -o $@ $(SEARCH) $(SLUICE) -lbenchmark

$(OUT)/scaling: ../benches/scaling.c $(wildcard *.h) $(INCLUDE_DIR)/sluice.h Makefile | $(OUT)
	$(CC) $(FLAGS) -O2 -D_GNU_SOURCE $< -o $@ $(SEARCH) $(SLUICE) -lvulkan

$(OUT)/disk: ../benches/disk.c $(wildcard *.h) $(INCLUDE_DIR)/sluice.h Makefile | $(OUT)
	$(CC) $(FLAGS) -O2 -D_GNU_SOURCE -pthread $< -o $@ $(SEARCH) $(SLUICE)

ENGINE = ../examples/engine
ENGINE_OUT = $(OUT)/engine-objects
ENGINE_OBJECTS = $(patsubst $(ENGINE)/%.cpp,$(ENGINE_OUT)/%.o,$(wildcard $(ENGINE)/*.cpp))
ENGINE_SHADERS = $(patsubst $(ENGINE)/%.comp,$(ENGINE_OUT)/%_spirv.cpp,$(wildcard $(ENGINE)/*.comp))

$(OUT)/engine: $(ENGINE_OBJECTS) $(ENGINE_SHADERS)
	$(CXX) $(ENGINE_FLAGS) $^ -o $@ $(SEARCH) $(SLUICE) -lvulkan

$(ENGINE_OUT)/%.o: $(ENGINE)/%.cpp $(wildcard $(ENGINE)/*.hpp) $(INCLUDE_DIR)/sluice.h Makefile | $(ENGINE_OUT)
	$(CXX) $(ENGINE_FLAGS) -c $< -o $@

# Each is a source file of its own, so that the others can be linted without a build.
$(ENGINE_OUT)/%_spirv.cpp: $(ENGINE)/%.comp Makefile | $(ENGINE_OUT)
	$(GLSLANG) --quiet --target-env vulkan1.2 -x $< -o $(@D)/$*.words
	printf '%s\n' '#include <cstdint>' '#include <vector>' \
	    'extern const std::vector<uint32_t> $*_spirv = {' '#include "$*.words"' '};' >$@

$(OUT) $(ENGINE_OUT):
	mkdir -p $@

.PHONY: all
