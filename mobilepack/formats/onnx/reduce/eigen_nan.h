// Members for Eigen 3.4.0's ArrayBase. ONNX Runtime calls min<PropagateNaN>() and max<PropagateNaN>(), which came
// after that release. Dropping the argument, as Debian does, would make Min and Max lose NaNs.
#define MOBILEPACK_NAN_AWARE(name)                                                                        \
  template <int Propagation, typename Other>                                                              \
  EIGEN_STRONG_INLINE auto name(const ArrayBase<Other>& other) const {                                    \
    return this->binaryExpr(other.derived(), internal::scalar_##name##_op<Scalar, Scalar, Propagation>()); \
  }                                                                                                       \
  template <int Propagation>                                                                              \
  EIGEN_STRONG_INLINE auto name(const Scalar& other) const {                                              \
    return name<Propagation>(Derived::PlainObject::Constant(rows(), cols(), other));                      \
  }

#if !EIGEN_VERSION_AT_LEAST(3, 4, 90)
MOBILEPACK_NAN_AWARE(min)
MOBILEPACK_NAN_AWARE(max)
#endif
