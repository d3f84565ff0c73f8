package mobilepack

import org.pytorch.executorch.EValue
import org.pytorch.executorch.Module
import org.pytorch.executorch.DType as EtType
import org.pytorch.executorch.Tensor as EtTensor

/** ExecuTorch. Tensors go by position, so their names are not needed. */
@Suppress("UNUSED_PARAMETER")
class ExecutorchEngine(file: ModelFile, inputs: List<String>, outputs: List<String>, threads: Int) : Engine {
    private val module = Module.load(file.path(), Module.LOAD_MODE_MMAP, threads).apply { loadMethod("forward") }

    override val version: String? = null

    // Outputs are the runtime's own memory, which the next call overwrites, so they are copied at once.
    override fun run(inputs: List<Tensor>): List<Tensor> =
        module.forward(*Array(inputs.size) { EValue.from(wrap(inputs[it])) }).map { copy(it.toTensor()) }

    private fun wrap(input: Tensor): EtTensor {
        val data = input.data()
        val shape = input.longShape()
        return when (input.dtype) {
            DType.UINT8 -> EtTensor.fromBlobUnsigned(data, shape)
            DType.INT8 -> EtTensor.fromBlob(data, shape)
            DType.INT32 -> EtTensor.fromBlob(data.asIntBuffer(), shape)
            DType.INT64 -> EtTensor.fromBlob(data.asLongBuffer(), shape)
            DType.FLOAT16 -> EtTensor.fromBlob(data.asShortBuffer(), shape)
            DType.FLOAT32 -> EtTensor.fromBlob(data.asFloatBuffer(), shape)
            DType.FLOAT64 -> EtTensor.fromBlob(data.asDoubleBuffer(), shape)
            else -> throw IllegalArgumentException("ExecuTorch's Java binding has no ${input.dtype}.")
        }
    }

    private fun copy(output: EtTensor): Tensor {
        val (dtype, values) = when (output.dtype()) {
            EtType.UINT8 -> DType.UINT8 to output.dataAsUnsignedByteArray
            EtType.INT8 -> DType.INT8 to output.dataAsByteArray
            EtType.INT32 -> DType.INT32 to output.dataAsIntArray
            EtType.INT64 -> DType.INT64 to output.dataAsLongArray
            EtType.HALF -> DType.FLOAT16 to output.dataAsFloatArray
            EtType.FLOAT -> DType.FLOAT32 to output.dataAsFloatArray
            EtType.DOUBLE -> DType.FLOAT64 to output.dataAsDoubleArray
            else -> throw IllegalStateException("ExecuTorch's Java binding cannot read ${output.dtype()}.")
        }
        return Tensor.of(dtype, output.shape().toShape(), values)
    }

    override fun close() = module.destroy()
}
