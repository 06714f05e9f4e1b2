#pragma once

#include <Python.h>
#include <unistd.h>

namespace mortar::python {

// Lets other Python threads run for as long as it lives.
class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

  // At exit, Python before 3.14 unwinds a daemon thread that asks for the lock, which would abort
  // the process from here. The thread stays put instead, as later versions make it.
  ~WithoutGil() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      while (true) pause();
    }
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

}  // namespace mortar::python
