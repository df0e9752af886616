// The compute queue, which the engine shares with Sluice, and the engine's timeline.
#pragma once

#include "device.hpp"
#include <array>

// How many submissions the CPU may be ahead of the GPU.
constexpr uint32_t frame_count = 32;

// One submission's commands. Whatever else is kept by its `index` is free for reuse too.
struct Frame {
    VkCommandBuffer commands;
    uint32_t index;
};

// Makes all that follows wait for all that came before, on the queue and in mapped memory.
void record_barrier(VkCommandBuffer commands);

// Submissions run one after another, and the nth raises the timeline to n.
class Queue {
  public:
    explicit Queue(Device &device);
    Queue(const Queue &) = delete;
    ~Queue();

    Frame begin();
    // Runs the frame once `after` is reached, and gives the point at which it is done.
    sluice_point submit(Frame frame, sluice_point after = {});
    // Any thread may wait, also for a submission that is yet to be made.
    void wait(uint64_t submission) const;

    uint64_t submitted() const {
        return submissions;
    }

  private:
    Device &device;
    VkQueue queue = VK_NULL_HANDLE;
    VkSemaphore timeline = VK_NULL_HANDLE;
    VkCommandPool pool = VK_NULL_HANDLE;
    std::array<VkCommandBuffer, frame_count> command_buffers{};
    uint64_t submissions = 0;
};
