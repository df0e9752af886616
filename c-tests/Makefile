# Builds the C tests and examples against a built library. `./dev test c_tests` runs them.
LIBRARY_DIR ?= ../target/release
INCLUDE_DIR ?= ../include
OUT ?= ../target/c-tests/plain

CFLAGS ?= -O1 -g
FLAGS = -std=c99 -Wall -Wextra -pedantic -Werror -I$(INCLUDE_DIR) $(CFLAGS)
ifdef SANITIZE
FLAGS += -fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer
endif
# An RPATH, unlike a RUNPATH, also serves the dlopen of a sanitizer's interceptor.
SEARCH = -L$(LIBRARY_DIR) -Wl,--disable-new-dtags,-rpath,$(abspath $(LIBRARY_DIR))
SLUICE = -lsluice

all: $(patsubst %.c,$(OUT)/%,$(wildcard *.c) $(notdir $(wildcard ../examples/*.c)))

# It loads the library itself.
$(OUT)/dlopen: SLUICE =

$(OUT)/%: %.c $(wildcard *.h) $(INCLUDE_DIR)/sluice.h Makefile | $(OUT)
	$(CC) $(FLAGS) -D_GNU_SOURCE -pthread $< -o $@ $(SEARCH) $(SLUICE) -lm -ldl

$(OUT)/%: ../examples/%.c $(INCLUDE_DIR)/sluice.h Makefile | $(OUT)
	$(CC) $(FLAGS) $< -o $@ $(SEARCH) $(SLUICE) -lm

$(OUT):
	mkdir -p $@

.PHONY: all
